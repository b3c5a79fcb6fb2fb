next: ^1
