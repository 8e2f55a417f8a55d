"""The `hf-tokembed` command. Its arguments are in `_hf_tokembed_cli.py`; the other modules do the work."""
