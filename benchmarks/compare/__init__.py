"""One refund agent on Stepwell and four other durable runtimes, through the same faults."""
