"""A posterior by importance sampling around its mode."""
