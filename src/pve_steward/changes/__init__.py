"""The gate: plan, policy, approval, recheck, record, run, verify, record."""
