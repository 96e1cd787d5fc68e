// Puts the page together, for one GPU of one process at a time.

const SECTIONS = ["Findings", data.process_count > 1 && "Ranks", data.views.some((view) => view.process.phases) && "Phases",
  "Memory", "Time", "Counters", "Kernels", "Scorecard", "Evidence"].filter(Boolean);
const bodies = Object.fromEntries(SECTIONS.map((name) => [name, html("div")]));
const tiles = html("div");
const choices = data.views.flatMap((view) => view.process.devices.map((device, place) => ({ view, device, drawings: view.devices[place] })));
const picker = html("select", { "aria-label": "The process and GPU that the charts are of", onchange: () => showChoice(picker.selectedIndex) },
  choices.map(({ view, device }) => html("option", `${data.process_count > 1 ? `${view.label}, ` : ""}GPU ${device.index}`)));

function put(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

function showChoice(index) {
  const { view, device, drawings } = choices[index];
  const notDrawn = !drawings.series && absent("Not drawn", "The page has no room for this GPU's charts, or its file has gone.");
  picker.selectedIndex = index;
  put(tiles, overview(view.process, device));
  if (bodies.Phases) put(bodies.Phases, phasesSection(view.process));
  put(bodies.Memory, notDrawn || memorySection(drawings, view.process, device));
  put(bodies.Time, timeSection(drawings, view.process, device));
  put(bodies.Counters, notDrawn || countersSection(drawings, view.process));
  put(bodies.Kernels, linesRooflineCards(device.compute), kernelsSection(device.kernels, device.compute?.lines.length > 0));
  put(bodies.Scorecard, scorecardSection(drawings.scores));
  put(bodies.Evidence, evidenceSection(view));
}

function choiceOf(process, device) {
  return choices.findIndex((choice) => choice.view.index === process && choice.device.index === device);
}

function show(process, device) {
  const index = choiceOf(process, device);
  if (index >= 0 && index !== picker.selectedIndex) showChoice(index);
}

function setTheme(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  themeButton.textContent = isDark ? "Light" : "Dark";
  document.querySelectorAll(".redraws").forEach((element) => element.dispatchEvent(new Event("redraw")));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const themeButton = html("button", { title: "Change the theme", onclick: () => setTheme(!document.documentElement.classList.contains("dark")) });
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
setTheme(prefersDark.matches);

document.body.append(
  html("header", html("b", "Kernalin"), html("nav", SECTIONS.map((name) => html("a", { href: `#${name.toLowerCase()}` }, name))),
    choices.length > 1 && picker, themeButton),
  html("main", verdictCard(), tiles, SECTIONS.map((name) => html("section", { id: name.toLowerCase() }, html("h2", name), bodies[name])),
    html("p.soft", `Kernalin ${data.version}. After a change, record again and run `, html("code", "kernalin diff"), ".")));
put(bodies.Findings, findingsSection(show));
if (bodies.Ranks) put(bodies.Ranks, ranksSection());
if (choices.length) showChoice(Math.max(choiceOf(data.findings[0]?.finding.process, data.findings[0]?.finding.device), 0));
else {
  if (bodies.Phases) put(bodies.Phases, phasesSection(data.views[0].process));
  put(bodies.Evidence, evidenceSection(data.views[0]));
}
