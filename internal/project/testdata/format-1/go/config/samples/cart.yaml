apiVersion: shop.example.com/v1
kind: Cart
metadata: {name: sample}
items: 3
