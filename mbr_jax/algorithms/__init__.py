"""Ways of choosing from a utility matrix. They see neither text nor devices."""
