"""The kinds of model server, for the tests of retries."""

from rig.server_kinds import ServerKind as ServerKind
