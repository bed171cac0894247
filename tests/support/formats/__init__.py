"""For each API, an `Agent` on its official SDK, beside the server's side from `rig.formats`."""
