apiVersion: v1
data:
  part: H4sIAAAAAAAA/5RUwY7cNgz9FYNnr7ObJm3ja3opgrRAiuSy2ANHom11ZEkVKW8Gi/n3grK9k9n2kNxsin587/HJTxBwJk5oCHqY4kzQApcDm+ySuBigh6Pz4UX18++/Qa+Vm+IstJA8aqcLLOj9ze3d65/evP35l1/fQQsjBcq4Yr1pIdPieH8xWFgHf05jRquzH6cT9CATNQYFfRwbT2i5kdg4aYYc50b5dMtdd9vd6mgFjIWhf368qZwyJULR+qfo/QHNEVoY0PmSiaG/fwLDyyZP4d5WuIXyyg72iolBKAj09WOyN3uhBaXzDcJKKJNk1TC4zALnhxYSMhP/uVCG/v65+113Cw8tYEo5Luihh48YCnq41D4RcuXipEE+cjPE3Mwxq1FjxqDq7sE7liZES6x4HEvWZV5vNvoZ2lrRvU3kBzhXizwadeOFBkuJgqVg3GZVQnPEUT82Hk/qyoQhkLJmwYNXRquden4B+hE2qtnZbeCYY0nQA33FOXnqTJyvtrPcQQtHFyz08F4pqdHzamAvuZC+H0qwvk6/8N/SvPGvBm4KHlT3gMXL+/+KSzkmyrL7IadE1+xeDYV0dwv6okePMdpKqtrydOFaWCj/RXlxhr5senTl7suzOB2FEjN3JmaKXPGXO/RpQtU9k6BFwd3X5/293mzHEKLUO8fao3gxdJaWVy+MOJ9b4ERGu7bbq48sGYVGjbGl5ONpXgO/t16KDH0o3ivOZTk7DVNY4pxpTYGlwQV3IfUYyFYzv5HA3fcs/EOl/qAB/qe4fA2jAfw+mC035+o+rxu5JnluwTpOHk9/rOAf1vRsUc1ri/GEQdP6BBQ0Lxb6AT1TdVdQShV8aTvrQTz8TUbWOF1tv1Lc1zsR6q9ncuOkd2RnHsPgxo+Y/j8MTCIujAxnNekRc6hv/T2EKMSdfJVef6eOmxCbGYMbiAWqEzYmUQH1Dv0bAAD//67X4wgfBgAA
immutable: true
kind: Secret
metadata:
  annotations:
    operon.dev/release: adbe49f7dd09844f8e5f98ab2f521649adcc429c8dbfc28f7a7f9f69091f976a
    operon.dev/release-format: "1"
    operon.dev/release-heading: '{"revision":4,"cause":"Upgrade","why":"the catalog
      leads to it from kiln.v1.0.0","previous":"previous-id","repeats":"Rollback","failures":[{"csv":"kiln.v1.5.0","version":"1.5.0","content":"failed-content","from":"kiln.v1.0.0","retry":"first"}],"passesOver":["kiln.v1.9.0"],"package":"kiln","csv":"kiln.v2.0.0","version":"2.0.0","source":{"namespace":"olm","name":"shelf"},"content":"3a7e027d0daf7123d70e77d91b3b4208"}'
    operon.dev/release-origin: '{"namespace":"home","subscription":"kiln","subscriptionUID":"sub-uid","plan":"install-0123456789","generation":4}'
    operon.dev/release-parts: "1"
    operon.dev/release-progress: '{"begun":"2026-05-04T12:00:00Z","spent":"2m0s","outcome":"Failed","finished":"2026-05-04T12:05:00Z","message":"it
      did not become healthy","retry":"second"}'
    operon.dev/release-receipt: '{"csv":"csv-uid","targets":["home","team"],"claims":"b49fcea4f8bbf1950f3dba176109cbffc5fa6921c3fccb4baf8eb0cf1705b2702388aa9116e8e6caa6ae490e0355cf66911b8537bc49acda1f46580b767d8efc","unserved":[{"group":"monitoring.coreos.com","version":"v1","kind":"ServiceMonitor"}],"at":"2026-05-04T12:01:00Z"}'
  labels:
    olm.managed: "true"
    operon.dev/release-namespace: home
  name: release-adbe49f7dd09844f8e5f98ab2f521649-0
  namespace: olm
type: operon.dev/release
