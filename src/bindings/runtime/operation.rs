//! The operation in progress of a model's handle. JavaScript starts it, and polls it until it completes or drops it.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use wasm_bindgen::prelude::*;

use crate::Result;

#[derive(Default)]
pub struct Operation(Option<Pin<Box<dyn Future<Output = Result<JsValue>>>>>);

impl Operation {
    /// The result of `future` must not be `undefined`.
    pub fn new(future: impl Future<Output = Result<JsValue>> + 'static) -> Self {
        Operation(Some(Box::pin(future)))
    }

    /// Continues the operation. Returns `undefined` if it must wait for the host, and otherwise its result.
    pub fn poll(&mut self) -> Result<JsValue> {
        let future = self.0.as_mut().expect("an operation has started");
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => Ok(JsValue::UNDEFINED),
            Poll::Ready(result) => result,
        }
    }
}
