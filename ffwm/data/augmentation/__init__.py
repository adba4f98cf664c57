"""Random changes to images, landmarks and identities."""
