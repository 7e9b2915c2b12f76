"""The Group seam: ranks as processes, and how they meet and report."""
