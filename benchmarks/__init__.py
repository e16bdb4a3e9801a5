"""Speed measurements. Nothing here is imported by the product."""
