"""What an equation means: its dynamics, its kernel, and checks against the closed form."""
