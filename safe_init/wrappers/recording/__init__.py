"""`RecordArchive`, for one environment, a vector of them and a VecEnv."""
