//! A table of routes that gives both the router and its OpenAPI document, so neither has a route
//! that the other lacks. What a route takes and gives is read off its handler's signature.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodRouter, on};
use http::Method;
use serde_json::{Value, json};

use super::Control;
use super::operation::{Input, Operation, Output, Schemas};

const ABOUT: &str = "Makes and finishes sessions, and hands their trajectories to a trainer. \
    Agents call the gateway's other port.";

pub struct Api(pub Vec<Route>);

pub struct Route {
    method: Method,
    path: &'static str,
    /// What a generated client calls it.
    name: &'static str,
    summary: &'static str,
    open: bool,
    handler: MethodRouter<Arc<Control>>,
    /// Run only when the document is asked for.
    describe: [fn(&mut Operation); 2],
}

/// A handler's arguments, and what it gives.
pub trait Signature<Arguments> {
    type Gives;

    fn describe_arguments(operation: &mut Operation);
}

macro_rules! signature {
    ($($argument:ident)*) => {
        impl<H, F: Future, $($argument: Input),*> Signature<($($argument,)*)> for H
        where
            H: FnOnce($($argument),*) -> F,
        {
            type Gives = F::Output;

            fn describe_arguments(_operation: &mut Operation) {
                $($argument::describe(_operation);)*
            }
        }
    };
}
signature!();
signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);

impl Route {
    /// `target` is a method and a path, as in `GET /status`.
    pub fn new<H, T: 'static, A>(target: &'static str, handler: H) -> Self
    where
        H: Handler<T, Arc<Control>> + Signature<A, Gives: Output>,
    {
        Self::giving::<H::Gives, T, A>(target, handler)
    }

    /// For a handler that writes its response by itself, in the shape `O`.
    pub fn giving<O: Output, T: 'static, A>(
        target: &'static str,
        handler: impl Handler<T, Arc<Control>> + Signature<A>,
    ) -> Self {
        fn arguments_of<H: Signature<A>, A>(_: &H) -> fn(&mut Operation) {
            H::describe_arguments
        }
        let (method, path) = target.split_once(' ').expect("a method and a path");
        let method: Method = method.parse().expect("a method");
        let describe = [arguments_of(&handler), O::describe];
        let handler = on(method.clone().try_into().expect("a usual method"), handler);
        Self { method, path, name: "", summary: "", open: false, handler, describe }
    }

    pub fn about(self, name: &'static str, summary: &'static str) -> Self {
        Self { name, summary, ..self }
    }

    /// It needs no token.
    pub fn open(self) -> Self {
        Self { open: true, ..self }
    }
}

impl Api {
    pub fn open_paths(&self) -> Vec<&'static str> {
        self.0.iter().filter(|route| route.open).map(|route| route.path).collect()
    }

    pub fn into_router(self) -> Router<Arc<Control>> {
        self.0.into_iter().fold(Router::new(), |all, route| all.route(route.path, route.handler))
    }

    pub fn document(&self) -> Value {
        let (mut schemas, mut paths) = (Schemas::new(), json!({}));
        for route in &self.0 {
            let mut operation = Operation::new(route.path, &mut schemas);
            route.describe.iter().for_each(|describe| describe(&mut operation));
            let mut entry = operation.finish();
            (entry["operationId"], entry["summary"]) = (route.name.into(), route.summary.into());
            if route.open {
                entry["security"] = json!([]);
            }
            paths[route.path][route.method.as_str().to_ascii_lowercase()] = entry;
        }
        let token = "ROLLWAY_ADMIN_TOKEN, or the content of `admin-token` in the data folder.";
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "rollway's control API",
                "description": ABOUT,
                "version": env!("CARGO_PKG_VERSION"),
            },
            "security": [{"admin_token": []}],
            "paths": paths,
            "components": {
                "securitySchemes": {
                    "admin_token": {"type": "http", "scheme": "bearer", "description": token},
                },
                "schemas": schemas.into_named(),
            },
        })
    }
}
