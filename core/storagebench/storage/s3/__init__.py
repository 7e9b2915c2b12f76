"""Object storage: S3 through three client libraries, and Azure and Google through s3dlio."""
