use super::remote_file::MAX_OFFSET;
use super::*;
use crate::source::Limits;
use crate::{ErrorCode, Result, Status};

const URL: &str = "https://hub.test/model";
const SIGNED_URL: &str = "https://cdn.test/blob?sig=1";
const MIB: u64 = 1 << 20;

struct Client {
    file: RemoteFile,
    transfer: Transfer,
}

impl Client {
    fn new(has_headers: bool) -> Self {
        Self { file: RemoteFile::new(URL.into(), has_headers), transfer: Transfer::default() }
    }

    fn send_event(&mut self, event: HttpEvent) -> Result<HttpAction> {
        self.transfer.handle_event(&mut self.file, event, &Limits::default())
    }

    fn start_transfer(&mut self, position: u64, end: Option<u64>) -> HttpAction {
        self.transfer = Transfer::new(position, end);
        self.send_event(HttpEvent::Start(None)).unwrap()
    }

    fn receive_response(&mut self, response: ResponseHeaders) -> Result<HttpAction> {
        self.send_event(HttpEvent::Response(response))
    }
}

fn create_fetch(url: &str, range: Option<(u64, u64)>, headers: CallerHeaders, delay_ms: u64) -> HttpAction {
    HttpAction::Fetch { request: HttpRequest { url: url.into(), range, headers }, delay_ms }
}

fn create_anonymous_fetch(range: Option<(u64, u64)>, delay_ms: u64) -> HttpAction {
    create_fetch(URL, range, CallerHeaders::None, delay_ms)
}

fn create_response(status: u16) -> ResponseHeaders {
    ResponseHeaders { status, ..ResponseHeaders::default() }
}

fn create_partial_response(content_range: &str) -> ResponseHeaders {
    ResponseHeaders { content_range: Some(content_range.into()), ..create_response(206) }
}

#[test]
fn a_compressed_download_resumes_at_its_decoded_position() {
    let mut client = Client::new(false);
    assert_eq!(client.start_transfer(0, None), create_anonymous_fetch(None, 0));
    let compressed = ResponseHeaders {
        content_length: Some("40".into()),
        content_encoding: Some("gzip".into()),
        etag: Some("W/\"a-gzip\"".into()),
        ..create_response(200)
    };
    client.receive_response(compressed).unwrap();
    assert_eq!(client.file.size, None);
    let resumed = client.send_event(HttpEvent::Body { received: 70, failure: Some(NetworkFailure::default()) });
    assert_eq!(resumed.unwrap(), create_anonymous_fetch(Some((70, MAX_OFFSET)), 0));
    let remainder = ResponseHeaders { etag: Some("\"a\"".into()), ..create_partial_response("bytes 70-99/100") };
    assert_eq!(client.receive_response(remainder).unwrap(), HttpAction::Read { skip_bytes: 0 });
    assert_eq!(client.send_event(HttpEvent::Body { received: 30, failure: None }).unwrap(), HttpAction::Done);
}

#[test]
fn the_backoff_doubles_until_the_retries_are_exhausted() {
    let mut client = Client::new(false);
    client.start_transfer(0, Some(10));
    for delay_ms in [250, 500, 1000, 2000, 4000] {
        let action = client.receive_response(create_response(503));
        assert_eq!(action.unwrap(), create_anonymous_fetch(Some((0, 9)), delay_ms));
    }
    assert_eq!(client.receive_response(create_response(503)).unwrap_err().code, ErrorCode::NetworkError);
}

#[test]
fn range_is_omitted_after_the_fallback_has_succeeded_twice() {
    let mut client = Client::new(false);
    for _ in 0..2 {
        assert_eq!(client.start_transfer(5, Some(10)), create_anonymous_fetch(Some((5, 9)), 0));
        let mut fail = || client.send_event(HttpEvent::Failed(NetworkFailure::default())).unwrap();
        assert_eq!([fail(), fail(), fail()][2], create_anonymous_fetch(None, 0));
        assert_eq!(client.receive_response(create_response(200)).unwrap(), HttpAction::Read { skip_bytes: 5 });
    }
    assert_eq!(client.start_transfer(0, Some(9 * MIB)), create_anonymous_fetch(None, 0));
}

#[test]
fn a_single_200_response_does_not_disable_ranges() {
    let mut client = Client::new(false);
    let range_request = create_anonymous_fetch(Some((50 * MIB, 51 * MIB - 1)), 0);
    for _ in 0..3 {
        assert_eq!(client.start_transfer(50 * MIB, Some(51 * MIB)), range_request);
        assert_eq!(client.receive_response(create_response(200)).unwrap(), range_request);
        assert_eq!(client.receive_response(create_response(206)).unwrap(), HttpAction::Read { skip_bytes: 0 });
    }
}

#[test]
fn random_reads_from_a_server_that_ignores_ranges_cost_a_constant_multiple_of_the_file() {
    let mut rng = fastrand::Rng::with_seed(1);
    let size = 1000 * MIB;
    for _ in 0..100 {
        let mut client = Client::new(false);
        let mut downloaded_bytes = 0;
        let mut buffered_bytes = 0;
        for _ in 0..1000 {
            let end = rng.u64(100..size);
            if end <= buffered_bytes {
                continue;
            }
            let mut action = client.start_transfer(end - 100, Some(end));
            if let HttpAction::BufferPrefix { length } = action {
                buffered_bytes = length;
                action = client.start_transfer(0, Some(length));
            }
            while let HttpAction::Fetch { .. } = action {
                let response = ResponseHeaders { content_length: Some(size.to_string()), ..create_response(200) };
                action = client.receive_response(response).unwrap();
            }
            let received = client.transfer.end.unwrap();
            downloaded_bytes += received;
            assert_eq!(client.send_event(HttpEvent::Body { received, failure: None }).unwrap(), HttpAction::Done);
        }
        assert!(downloaded_bytes <= 6 * size, "downloaded {downloaded_bytes} bytes");
    }
}

#[test]
fn the_server_sets_the_retry_delay_within_the_limit() {
    let mut client = Client::new(false);
    client.start_transfer(0, Some(10));
    let throttled = ResponseHeaders { rate_limit: Some("\"resolvers\";r=0;t=42".into()), ..create_response(429) };
    assert_eq!(client.receive_response(throttled).unwrap(), create_anonymous_fetch(Some((0, 9)), 42_000));
    let unavailable = ResponseHeaders { retry_after: Some("86400".into()), ..create_response(503) };
    assert!(client.receive_response(unavailable).is_err());
}

#[test]
fn headers_are_sent_only_to_their_origin_and_an_expired_redirect_is_evicted() {
    let mut client = Client::new(true);
    let range = Some((0, 9));
    assert_eq!(client.start_transfer(0, Some(10)), create_fetch(URL, range, CallerHeaders::All, 0));
    for url in ["https://hub.test.evil.test/a", "http://hub.test/a", "https://hub.test:8443/a", SIGNED_URL] {
        let redirect = ResponseHeaders { location: Some(url.into()), ..create_response(302) };
        assert_eq!(client.receive_response(redirect).unwrap(), create_fetch(url, range, CallerHeaders::None, 0));
    }
    client.receive_response(create_partial_response("bytes 0-9/100")).unwrap();
    assert_eq!(client.start_transfer(0, Some(10)), create_fetch(SIGNED_URL, range, CallerHeaders::None, 0));
    assert_eq!(client.receive_response(create_response(403)).unwrap(), create_fetch(URL, range, CallerHeaders::All, 0));
    assert_eq!(client.receive_response(create_response(403)).unwrap_err().status, Status::PermissionDenied);
}

#[test]
fn a_redirect_that_fails_when_it_is_reused_is_tried_once() {
    let range = Some((0, 9));
    let redirected = ResponseHeaders { final_url: Some(SIGNED_URL.into()), ..create_partial_response("bytes 0-9/100") };
    // A browser reports a 403 response without CORS headers as a network failure.
    for failure in [HttpEvent::Response(create_response(403)), HttpEvent::Failed(NetworkFailure::default())] {
        let mut client = Client::new(false);
        client.start_transfer(0, Some(10));
        client.receive_response(redirected.clone()).unwrap();
        assert_eq!(client.start_transfer(0, Some(10)), create_fetch(SIGNED_URL, range, CallerHeaders::None, 0));
        let trial = client.transfer.clone();
        assert_eq!(client.start_transfer(0, Some(10)), create_anonymous_fetch(range, 0));
        client.transfer = trial;
        assert_eq!(client.send_event(failure).unwrap(), create_anonymous_fetch(range, 0));
        client.receive_response(redirected.clone()).unwrap();
        assert_eq!(client.start_transfer(0, Some(10)), create_anonymous_fetch(range, 0));
    }
}

#[test]
fn any_sequence_of_responses_terminates_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut client = Client::new(rng.bool());
        let mut action = Ok(client.start_transfer(rng.u64(..50), rng.bool().then(|| rng.u64(..100))));
        for step_count in 0.. {
            assert!(step_count < 1000);
            let [first, last, size] = [(); 3].map(|()| if rng.u8(..20) == 0 { u64::MAX } else { rng.u64(..100) });
            action = match action {
                Ok(HttpAction::Fetch { .. }) => client.receive_response(ResponseHeaders {
                    content_range: rng.bool().then(|| format!("bytes {first}-{last}/{size}")),
                    content_length: rng.bool().then(|| last.to_string()),
                    content_encoding: rng.bool().then(|| "gzip".into()),
                    location: rng.bool().then(|| SIGNED_URL.into()),
                    retry_after: rng.bool().then(|| size.to_string()),
                    ..create_response(rng.choice([0, 200, 206, 206, 206, 302, 403, 416, 429]).unwrap())
                }),
                Ok(HttpAction::Read { .. }) => {
                    let failure = rng.bool().then(NetworkFailure::default);
                    client.send_event(HttpEvent::Body { received: first, failure })
                }
                Ok(HttpAction::BufferPrefix { .. } | HttpAction::Done) | Err(_) => break,
            };
        }
    }
}
