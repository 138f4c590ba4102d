"""The study of link prediction from communities."""
