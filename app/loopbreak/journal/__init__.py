"""The journal: every edit, kept so that later requests of its conversation get it again."""
