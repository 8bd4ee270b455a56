"""Every change passes here: plan, policy, approval, record, run, verify. It knows a target only through `kinds`."""
