"""A plan's way from being submitted to being spent on a job."""
