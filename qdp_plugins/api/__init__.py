"""What users call outside a framework."""
