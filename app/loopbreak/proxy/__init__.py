"""All the I/O of a request: sockets, headers, the upstream client and calls to the store."""
