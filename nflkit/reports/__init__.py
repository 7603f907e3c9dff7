"""What people read: tables for the terminal, web pages and plots.

Nothing here measures anything.
"""
