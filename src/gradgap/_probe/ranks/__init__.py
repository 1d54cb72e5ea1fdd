"""What a probe needs when training runs on several processes."""
