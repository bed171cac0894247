"""The scripted model server, under the one name that tests import."""

from rig.process import eventually as eventually
from rig.upstream import *  # noqa: F403
