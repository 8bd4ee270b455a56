"""What happens to guests, whether a request, the HA manager or a bulk action asked for it."""
