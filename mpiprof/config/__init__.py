"""site.toml and jobs/*.toml as frozen, validated dataclasses."""
