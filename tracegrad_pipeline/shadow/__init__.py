"""Shadow replay: is this model, agent or template worth promoting?"""
