"""`pve-steward key`."""

import click


@click.command("key")
def command() -> None:
    """Make a key for an HTTP client. The client gets the key; the config file gets only its hash."""
    from pve_steward.config.keys import key_hash, new_key

    key = new_key()
    click.echo(f"Give this key to the client, which sends it as `Authorization: Bearer KEY`:\n\n{key}\n")
    click.echo(f'Put its hash in the config file, under [clients.NAME]:\n\nkey_hash = "{key_hash(key)}"')
