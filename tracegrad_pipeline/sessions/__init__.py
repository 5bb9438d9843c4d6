"""What a recorded session shows, in our own terms. Pure; shared by verify and shadow."""
