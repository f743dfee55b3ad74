"""npnet"""
