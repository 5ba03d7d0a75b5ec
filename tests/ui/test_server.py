from urllib.parse import urlsplit

import httpx
import pytest


@pytest.fixture
def client(server_url):
    with httpx.Client(base_url=server_url.partition("?")[0], trust_env=False) as client:
        yield client


@pytest.fixture
def token(server_url):
    return server_url.partition("token=")[2]


@pytest.fixture
def write_request(pool):
    return {"method": "set_labels", "changes": {pool.hashes[0]: "oak"}}


def test_server_binds_to_loopback_and_accepts_its_token(client, server_url, token, write_request, label_path):
    assert urlsplit(server_url).hostname == "127.0.0.1"
    assert "default-src 'none'" in client.get("/", params={"token": token}).headers["content-security-policy"]
    assert client.post("/api", json=write_request, headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert "oak" in label_path.read_text("utf-8")


def test_requests_without_the_token_are_forbidden(client, token, write_request, label_path):
    for parameters in ({}, {"token": ""}, {"token": token[:-1]}, {"token": "é"}):
        assert client.get("/", params=parameters).status_code == 403
        assert client.get("/page.js", params=parameters).status_code == 403
        assert client.post("/api", params=parameters, json=write_request).status_code == 403
    assert not label_path.exists()


def test_foreign_host_or_origin_is_forbidden_even_with_the_token(client, token, write_request, label_path):
    hosts = [{"Host": host} for host in ("example.test", "127.0.0.1.example.test:80")]
    origins = [{"Origin": origin} for origin in ("http://example.test", "http://127.0.0.1:1", "null")]
    for headers in hosts + origins:
        assert client.post("/api", params={"token": token}, json=write_request, headers=headers).status_code == 403
    assert not label_path.exists()


def test_files_cannot_be_requested_by_path(client, token, pool):
    request = {"method": "render_images", "ids": [str(pool.paths[0])], "max_side": None}
    assert "no image with the ID" in client.post("/api", params={"token": token}, json=request).json()["error"]
    assert client.get(f"/images/{pool.paths[0].name}", params={"token": token}).status_code == 404


def test_malformed_requests_get_an_error(client, token):
    assert client.post("/api", params={"token": token}, content=b"{").status_code == 400
    reply = client.post("/api", params={"token": token}, json={"method": "choose_images", "count": 10**9}).json()
    assert "count" in reply["error"]
