"""A seeded fault campaign: random changes under random trouble, judged by the simulator's own record."""
