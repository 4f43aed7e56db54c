"""Planning, execution, gradients and measurements. Nothing here knows a framework."""
