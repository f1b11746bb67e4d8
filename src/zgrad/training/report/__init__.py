"""What a run shows of itself: its plot, its report and its tracked metrics."""
