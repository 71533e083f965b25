//! A recording gateway between sandboxed LLM agents and the models they call.
