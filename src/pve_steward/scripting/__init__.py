"""The sandbox behind run_script."""
