"""What makes a trace faster and smaller: fusing its steps, and planning its memory."""
