"""What a mission changed in its workspaces."""
