"""The classification rule of Chan et al.: formulas, parameter search and live tuning."""
