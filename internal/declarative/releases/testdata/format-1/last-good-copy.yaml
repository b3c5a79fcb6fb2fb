apiVersion: v1
items:
- apiVersion: v1
  data:
    data: H4sIAAAAAAAA/ypKzUlNLE7Vd85ILCrRq0zMzWGgOjAwMDAwMzEB0wYGBui0gYEpEhskbmhkamLKoGBAfadggtLiksQiBgOK7UL33BABiQWZYalFxZn5eVYKZUZceYm5qVYKiQUFXGUwUUM9Qz0DroF25ygYBaNgFIwC6gJAAAAA//87U6WyAAgAAA==
  kind: Secret
  metadata:
    labels:
      operon.dev/releases-item: ee59d689b1a93f34d5fa
      operon.dev/releases-of: shop
    name: shop-releases-ee59d689b1a93f34d5fa-0
    namespace: shop-system
  type: operon.dev/releases
- apiVersion: v1
  data:
    data: eyJmb3JtYXQiOjEsImNoYW5uZWxzIjp7Im5leHQiOiIxLjEuMCIsInN0YWJsZSI6IjEuMS4wIn0sInBpbnMiOnsiMS4xLjAiOnsidmVyc2lvbiI6IjEuMS4wIiwiZGlnZXN0Ijoic2hhMjU2OmVlNTlkNjg5YjFhOTNmMzRkNWZhODllMGQxMGZhYmVhZTM3MTlmYTMxMWQxMzFhOTFkNDFkMDY0YjU4M2NhYWIiLCJzdGFtcCI6InNoYTI1NjplZTU5ZDY4OWIxYTkzZjM0ZDVmYTg5ZTBkMTBmYWJlYWUzNzE5ZmEzMTFkMTMxYTkxZDQxZDA2NGI1ODNjYWFiIiwia2VwdCI6dHJ1ZX19fQ==
  kind: Secret
  metadata:
    labels:
      operon.dev/releases-item: record
      operon.dev/releases-of: shop
    name: shop-releases-record-0
    namespace: shop-system
  type: operon.dev/releases
kind: List
metadata: {}
