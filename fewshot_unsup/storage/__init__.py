"""The `.fsu` file format: its schema, its migrations, and the serialization of models and optimizers."""
