"""Real models, each with a twin that has a planted fault, put through `jitconform check` as a user would."""
