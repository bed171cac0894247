"""A slow or broken network, for the tests of the store."""

from rig.link import Link as Link
