"""One client request with all its attempts. Start reading at `request.Exchange.run`."""
