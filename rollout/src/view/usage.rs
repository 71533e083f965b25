//! The tokens that a call's reply says it used.

use rollway_wire::Api;
use rollway_wire::form::{self, Usage};

use crate::Call;

pub fn usage(call: &Call) -> Option<Usage> {
    let api = Api::of_path(call.path_without_query()).unwrap_or(Api::Chat);
    form::usage_of(api, &call.reply.body, call.reply.is_stream())
}
