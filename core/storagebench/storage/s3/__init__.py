"""Object storage: S3 through three client libraries, and Azure through s3dlio."""
