"""The SQLite file: its tables, its migrations and the audit trail."""
