-- GPU-hours that each rule's warnings could win back. One process's gains may overlap, so the rules'
-- hours do not add up.
SELECT
    rule,
    count(DISTINCT trace_id) AS processes,
    sum(gpu_hours_lost) AS gpu_hours_lost,
    sum(gpu_hours_lost) / (SELECT sum(gpu_hours) FROM processes) AS share_of_fleet,
    sum(gain_bytes) / power(2, 30) AS gib_to_free
FROM findings
WHERE severity <> 'info'
GROUP BY rule
ORDER BY gpu_hours_lost DESC NULLS LAST, processes DESC, rule
