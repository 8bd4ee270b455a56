"""The whole API: search_api, read_api and write_api."""
