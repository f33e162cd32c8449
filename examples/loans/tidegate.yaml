name: loans
