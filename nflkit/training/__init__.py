"""Training on a user's files with the reference's loop: saving and resuming, debiasing, and the second stage."""
