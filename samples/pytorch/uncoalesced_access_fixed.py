"""uncoalesced_access.py with the view made contiguous once, before the loop."""

import torch


def main() -> None:
    rows = torch.ones(8192, 8192, device="cuda")
    columns = torch.ones(8192, 8192, device="cuda").t().contiguous()
    for _ in range(600):
        torch.add(rows, columns)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()
